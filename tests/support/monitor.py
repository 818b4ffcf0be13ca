"""Running the input checks over many readings."""


def take_all(monitor, readings):
    while len(readings):
        readings = readings[len(monitor.take(readings)) :]
