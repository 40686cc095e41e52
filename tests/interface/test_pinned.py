from tests.interface.surface import PINNED, as_text, surface


def test_the_public_interface_is_as_pinned():
    """After an addition, run `python -m tests.interface.surface`. No line may go or change."""
    assert as_text(surface()) == PINNED.read_text()
