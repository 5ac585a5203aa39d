"""Errors whose text is written for whoever meets them."""


class Problem(Exception):
    """Names the cause and the fix. A person or the model is shown it, with no traceback."""


class UpToThePerson(Problem):
    """A tool's call was sound, but only a person can say how to go on. It teaches no lesson."""
