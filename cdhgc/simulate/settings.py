"""The settings of the demo cohort."""

from dataclasses import dataclass

from cdhgc.options import declare_option


@dataclass(frozen=True)
class DemoSettings:
    people: int = declare_option(
        20, "Subjects to simulate; every second one is a patient.", ge=1, le=999
    )
    seed: int = declare_option(
        0, "Another seed gives other subjects from the same population.", ge=0
    )
