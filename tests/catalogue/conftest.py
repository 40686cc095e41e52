from tests.convert.conftest import *  # noqa: F403
