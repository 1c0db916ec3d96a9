SLOPE = 1


def predict(x):
    return SLOPE * x
