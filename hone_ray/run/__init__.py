"""The loop that joins a method to an executor and a journal."""
