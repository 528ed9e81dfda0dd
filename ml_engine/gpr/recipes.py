"""How a passing-rate network is trained. Light enough for the web process to import."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    title: str
    epochs: int
    batch: int  # fields
    learning_rate: float
    decay: float | None = None  # of the learning rate each epoch; None for a warm-up and a cosine
    equalise: bool = False  # squared error of equalised labels; else a robust loss on the root scale
    width: int | None = None  # None continues from the starter
    frozen_blocks: int = 0
    use_mu: bool = False
    folds: int = 5


RECIPES = {
    "fine-tune": Recipe("Fine-tune the starter", epochs=15, batch=20, learning_rate=2e-3, frozen_blocks=4),
    "paper": Recipe(
        "The published recipe, from scratch (needs a GPU)",
        epochs=80,
        batch=20,
        learning_rate=1e-3,
        decay=0.9,
        equalise=True,
        width=64,
    ),
}
STARTER_RECIPE = Recipe("The starter", epochs=28, batch=128, learning_rate=3e-3, width=8)
# The first three blocks find edges and ripples in a fluence, whatever the beam. Keeping them lets a CPU retrain.
CONTINUED_RECIPE = Recipe("The starter, continued", epochs=5, batch=32, learning_rate=1e-3, frozen_blocks=3)

# The candidates of every training run. The simplest comes first, and wins a tie.
METHODS = {
    "median": "The clinic's median",
    "boosting": "Boosted trees",
    "network": "Network",
    "blend": "Blend of network and trees",
}
