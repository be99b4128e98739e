"""Scores of predictions against labels, accumulated over batches."""

from samediff.training.evaluation.base import BaseEvaluation
from samediff.training.evaluation.calibration import EvaluationCalibration
from samediff.training.evaluation.classification import Evaluation, EvaluationBinary
from samediff.training.evaluation.custom import CustomEvaluation
from samediff.training.evaluation.regression import RegressionEvaluation
from samediff.training.evaluation.roc import ROC, ROCBinary, ROCMultiClass

__all__ = [
    "ROC",
    "BaseEvaluation",
    "CustomEvaluation",
    "Evaluation",
    "EvaluationBinary",
    "EvaluationCalibration",
    "ROCBinary",
    "ROCMultiClass",
    "RegressionEvaluation",
]
