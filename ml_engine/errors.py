"""The one error that bad input raises."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line, names the cause and is shown to people.

    It holds no file name and no patient identifier: the caller knows the file, and messages reach logs.
    """
