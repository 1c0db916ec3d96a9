"""Only the objective imports this."""

from models.linear import predict


def score(x):
    return predict(x)
