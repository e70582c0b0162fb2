"""Training: one loop, which runs on matrices, on tapes or on the engine.

Users reach it through `nn`. The modules are::

    fitting       `fit` and `train`, which read their arguments into a `Run` and a dataset
    loop          epochs, validation, callbacks and divergence
    objective     a batch's loss and gradient, from the quickest back end that can give them:
                  `on_matrices`, `on_tapes` or `on_engine`
    targets       reads y as the targets of a loss, and the classes of a model
    batch_losses  the built-in losses on whole batches; `user_loss` wraps the user's own
"""

from microgrid.training.backpropagation import backprop
from microgrid.training.fitting import fit, train

__all__ = ["backprop", "fit", "train"]
