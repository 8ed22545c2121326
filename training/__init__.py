"""Store → checkpoints: the model, the recipes, the batches and the loop."""
