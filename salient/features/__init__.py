"""This package gathers a batch's feature rows from memory, caches, files and other ranks."""
