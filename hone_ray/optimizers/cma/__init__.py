"""The parts that the evolution strategies share."""
