"""What one person does: parameters, behaviours, the history of answers and its likelihood."""
