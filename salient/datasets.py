"""Pickles of the first release look for the store's modules under this name."""

from salient import _migrations

_migrations.alias_store_modules(__name__)
