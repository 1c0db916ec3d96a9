def predict(x):
    return x + 40
