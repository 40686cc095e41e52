"""Runs numbered cases, each of which must work or be refused with its cause.

A case's number seeds its choices, so every run tries the same inputs, and a longer run adds more.
"""

import random
import traceback

import pytest


@pytest.fixture
def fuzz(request, small_machine):
    """`make_case(random)` gives a `Case`."""

    def fuzz(make_case, count):
        findings, worked = {}, 0
        count *= request.config.getoption("scale")
        for number in range(count):
            case = make_case(random.Random(number))
            try:
                case.attempt()
                worked += 1
            except Exception as error:
                if not case.is_explained_by(error):
                    frames = traceback.extract_tb(error.__traceback__)
                    ours = [frame for frame in frames if "/salient/" in frame.filename][-3:]
                    findings.setdefault(
                        (type(error), *(frame.lineno for frame in ours[-1:])),
                        f"Case {number}: {case.description}\n"
                        f"{''.join(traceback.format_list(ours or frames))}{error!r:.500}",
                    )
        if findings:
            pytest.fail("\n\n".join(findings.values()), pytrace=False)
        # Cases that all fail at the door, or that never fail, would test little.
        assert count // 20 < worked < count - count // 20

    return fuzz
