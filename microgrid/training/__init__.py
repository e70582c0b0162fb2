"""Training: one loop, on matrices, on tapes or on the engine. Users reach it through `nn`.

fitting      `fit` and `train`, which read their arguments into a `Run` and a dataset
loop         epochs, validation, callbacks and divergence
objective    a batch's loss and gradient, from the quickest of the three that can give them
on_matrices, on_tapes, on_engine
targets      from y to what a loss is given; `batch_losses` and `user_loss` are those losses
"""

from microgrid.training.backpropagation import backprop
from microgrid.training.fitting import fit, train

__all__ = ["backprop", "fit", "train"]
