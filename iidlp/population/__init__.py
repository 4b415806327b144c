"""What is believed about people before any answer: the model and its prior."""
