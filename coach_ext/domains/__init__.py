"""Private. Where an agent acts: the town, a Gymnasium task, or nowhere but in a dataset."""
