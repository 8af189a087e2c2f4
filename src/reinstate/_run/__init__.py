"""What a run is: its settings, its steps and its folder. Nothing here imports torch."""
