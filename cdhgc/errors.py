"""The failures that are the input's doing. Any other exception is the machine's or ours."""


class InputError(Exception):
    """The user can fix this. The message gives the file, what was found and expected, the fix."""


class UnusableScanError(InputError):
    """One scan cannot give a sound connectome: it is excluded, and the study goes on."""
