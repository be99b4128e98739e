"""Updaters (optimisers), schedules, the training loop, listeners and evaluation."""

from samediff.core.errors import NonFiniteError
from samediff.training import evaluation, initializers
from samediff.training.checkpoints import Checkpoints
from samediff.training.config import TrainingConfig
from samediff.training.constraints import Constraint, NonNegative, NormConstraint
from samediff.training.distributed.cluster import start_ray
from samediff.training.early_stopping import EarlyStopping
from samediff.training.groups import WeightGroup
from samediff.training.history import Epoch, History
from samediff.training.keras_schedules import KerasSchedule
from samediff.training.keras_updaters import (
    KerasAdaDelta,
    KerasAdaGrad,
    KerasAdaMax,
    KerasNadam,
    KerasRmsProp,
    Momentum,
)
from samediff.training.listener import Listener, Run
from samediff.training.metrics import Metric
from samediff.training.other_updaters import Adafactor, Ftrl, Lamb, Lion
from samediff.training.regularizers import L1, L2, Regularizer, WeightDecay
from samediff.training.schedules import (
    CosineSchedule,
    CycleSchedule,
    ExponentialSchedule,
    FixedSchedule,
    InverseSchedule,
    MapSchedule,
    PolySchedule,
    RampSchedule,
    Schedule,
    SigmoidSchedule,
    StepSchedule,
)
from samediff.training.scores import ProgressBar, ScoreListener, TensorBoard
from samediff.training.step import StepResult, TrainStep
from samediff.training.updaters import (
    AdaBelief,
    AdaDelta,
    AdaGrad,
    Adam,
    AdaMax,
    AdamW,
    AMSGrad,
    LazyAdam,
    Nadam,
    Nesterovs,
    NoOp,
    RmsProp,
    Sgd,
    Updater,
)

__all__ = [
    "L1",
    "L2",
    "AMSGrad",
    "AdaBelief",
    "AdaDelta",
    "AdaGrad",
    "AdaMax",
    "Adafactor",
    "Adam",
    "AdamW",
    "Checkpoints",
    "Constraint",
    "CosineSchedule",
    "CycleSchedule",
    "EarlyStopping",
    "Epoch",
    "ExponentialSchedule",
    "FixedSchedule",
    "Ftrl",
    "History",
    "InverseSchedule",
    "KerasAdaDelta",
    "KerasAdaGrad",
    "KerasAdaMax",
    "KerasNadam",
    "KerasRmsProp",
    "KerasSchedule",
    "Lamb",
    "LazyAdam",
    "Lion",
    "Listener",
    "MapSchedule",
    "Metric",
    "Momentum",
    "Nadam",
    "Nesterovs",
    "NoOp",
    "NonFiniteError",
    "NonNegative",
    "NormConstraint",
    "PolySchedule",
    "ProgressBar",
    "RampSchedule",
    "Regularizer",
    "RmsProp",
    "Run",
    "Schedule",
    "ScoreListener",
    "Sgd",
    "SigmoidSchedule",
    "StepResult",
    "StepSchedule",
    "TensorBoard",
    "TrainStep",
    "TrainingConfig",
    "Updater",
    "WeightDecay",
    "WeightGroup",
    "evaluation",
    "initializers",
    "start_ray",
]
