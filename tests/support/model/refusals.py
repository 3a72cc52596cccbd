"""How a call to the model fails."""


class RefusedError(Exception):
    """`code` is gRPC's, if the call reached a plugin."""

    def __init__(self, fault, code=""):
        super().__init__(fault, code)
        self.fault, self.code = fault, code
