"""The evaluation classes, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from samediff import SameDiff, SameDiffError
from samediff.training.evaluation import (
    ROC,
    BaseEvaluation,
    CustomEvaluation,
    Evaluation,
    EvaluationBinary,
    EvaluationCalibration,
    RegressionEvaluation,
    ROCBinary,
    ROCMultiClass,
)

RNG = np.random.default_rng(0)
CLASSES = RNG.integers(0, 4, 300)
HOT = np.eye(4)[CLASSES]
SCORES = softmax(RNG.normal(size=(300, 4)) + HOT, axis=1)
FLAGS = RNG.integers(0, 2, (300, 4))
TIED = np.round(RNG.uniform(size=(300, 4)) * 0.7 + FLAGS * 0.3, 1)


def in_batches(evaluation, labels, predictions):
    for start in range(0, len(labels), 64):
        evaluation.update(labels[start : start + 64], predictions[start : start + 64])
    return evaluation


@pytest.mark.parametrize("labels", [CLASSES, HOT, CLASSES[:, None]])
def test_classification(labels):
    e, chosen = in_batches(Evaluation(top_n=2), labels, SCORES), SCORES.argmax(1)
    np.testing.assert_array_equal(e.confusion_matrix, sk.confusion_matrix(CLASSES, chosen))
    assert e.accuracy() == pytest.approx(sk.accuracy_score(CLASSES, chosen))
    assert e.top_n_accuracy() == pytest.approx(sk.top_k_accuracy_score(CLASSES, SCORES, k=2))
    assert e.mcc(2) == pytest.approx(sk.matthews_corrcoef(CLASSES == 2, chosen == 2))
    assert e.g_measure(1) == pytest.approx(np.sqrt(e.precision(1) * e.recall(1)))
    for average in ("macro", "micro", "weighted"):
        expected = sk.precision_recall_fscore_support(CLASSES, chosen, beta=2, average=average)
        found = e.precision(average=average), e.recall(average=average)
        assert (*found, e.f_beta(2, average=average)) == pytest.approx(expected[:3])


def test_absent_classes_and_other_forms_of_prediction():
    actual, chosen = [0, 0, 1, 3], [0, 1, 1, 1]
    expected = sk.f1_score(actual, chosen, average="macro")
    assert Evaluation(6).update(actual, chosen).f1() == pytest.approx(expected)
    assert Evaluation().update([0, 1, 1], [0.2, 0.7, 0.4]).accuracy() == pytest.approx(2 / 3)
    assert Evaluation(threshold=0).update([0, 1], [-2.0, 0.3]).accuracy() == 1


def test_binary_outputs():
    e, chosen = in_batches(EvaluationBinary(), FLAGS, TIED), TIED > 0.5
    assert e.accuracy() == pytest.approx(1 - sk.hamming_loss(FLAGS, chosen))
    assert e.f1() == pytest.approx(sk.f1_score(FLAGS, chosen, average="macro"))
    balanced = sk.balanced_accuracy_score(FLAGS[:, 1], chosen[:, 1])
    assert e.false_alarm_rate(1) == pytest.approx(1 - balanced)


def test_ranking():
    actual, scores = FLAGS[:, 0], TIED[:, 0]
    roc = in_batches(ROC(), actual, scores)
    expected = sk.roc_curve(actual, scores, drop_intermediate=False)
    np.testing.assert_allclose(roc.roc_curve(), expected)
    precision, recall, _ = sk.precision_recall_curve(actual, scores)
    assert roc.auc_pr() == pytest.approx(sk.auc(recall, precision))
    assert ROC().update(np.eye(2)[actual], np.c_[1 - scores, scores]).auc() == roc.auc()
    coarse = ROC(threshold_steps=4).update(actual, scores)
    assert coarse.auc() == pytest.approx(sk.roc_auc_score(actual, np.floor(scores * 4)))
    each = in_batches(ROCBinary(), FLAGS, TIED)
    assert each.auc() == pytest.approx(sk.roc_auc_score(FLAGS, TIED))
    assert each.average_precision() == pytest.approx(sk.average_precision_score(FLAGS, TIED))
    rest = in_batches(ROCMultiClass(), CLASSES, SCORES)
    assert rest.auc() == pytest.approx(sk.roc_auc_score(CLASSES, SCORES, multi_class="ovr"))
    assert np.isnan(ROC().update([1, 1], [0.2, 0.4]).auc())


def test_calibration():
    e = in_batches(EvaluationCalibration(histogram_bins=5), CLASSES, SCORES)
    expected = calibration_curve(CLASSES == 1, SCORES[:, 1], n_bins=10)
    np.testing.assert_allclose(e.reliability_diagram(1), expected[::-1])
    assert e.brier_score() == pytest.approx(4 * sk.mean_squared_error(HOT, SCORES))
    assert list(e.probability_histogram(2)) == list(np.histogram(SCORES[:, 2], 5, (0, 1))[0])
    assert list(e.residual_histogram()) == list(np.histogram(abs(HOT - SCORES), 5, (0, 1))[0])
    assert list(e.label_counts()) == list(np.bincount(CLASSES))
    small = EvaluationCalibration().update([1, 0, 1], [0.85, 0.85, 0.65])
    assert small.expected_calibration_error() == pytest.approx((0.7 + 0.35) / 3)


def test_regression_far_from_zero():
    actual, values = FLAGS + 1e8, TIED + 1e8
    assert in_batches(RegressionEvaluation(), actual, values).metrics() == pytest.approx(
        {
            "mse": sk.mean_squared_error(actual, values),
            "mae": sk.mean_absolute_error(actual, values),
            "rmse": sk.root_mean_squared_error(actual, values),
            "r2": sk.r2_score(actual, values),
            "pearson": np.mean([np.corrcoef(FLAGS[:, i], TIED[:, i])[0, 1] for i in range(4)]),
        }
    )
    assert in_batches(RegressionEvaluation(), np.full(300, 0.1), TIED[:, :1]).r2() == 0
    assert np.isnan(RegressionEvaluation().update([[1.0, 2.0]], [[1.0, np.nan]]).mse())


def test_a_mask_for_each_output():
    kept = SCORES > 0.2
    e = RegressionEvaluation().update(FLAGS, np.where(kept, TIED, np.nan), kept)
    assert e.r2(3) == pytest.approx(sk.r2_score(FLAGS[kept[:, 3], 3], TIED[kept[:, 3], 3]))


def test_custom_scores():
    mean = in_batches(CustomEvaluation(sk.mean_absolute_error, name="mae"), FLAGS, TIED)
    assert mean.metrics() == pytest.approx({"mae": abs(FLAGS - TIED).mean()})
    worst = CustomEvaluation(lambda y, p: {"worst": abs(y - p).max()}, reduction="max")
    assert in_batches(worst, HOT, SCORES).metrics() == {"worst": abs(HOT - SCORES).max()}


EVERY = [
    (Evaluation, CLASSES, SCORES),
    (Evaluation, HOT, SCORES),
    (EvaluationBinary, FLAGS, TIED),
    (ROC, FLAGS[:, :1], TIED[:, :1]),
    (ROCBinary, FLAGS, TIED),
    (ROCMultiClass, CLASSES, SCORES),
    (EvaluationCalibration, CLASSES, SCORES),
    (RegressionEvaluation, FLAGS, TIED),
]


@pytest.mark.parametrize(("kind", "labels", "predictions"), EVERY)
def test_masked_sequences(kind, labels, predictions):
    kept = SCORES[:, 0] < 0.4
    expected = kind().update(labels[kept], predictions[kept]).metrics()
    labels, predictions = labels.copy(), predictions.copy()
    labels[~kept], predictions[~kept] = -100, np.nan
    y, p, mask = (x.reshape(30, 10, *x.shape[1:]) for x in (labels, predictions, kept))
    assert kind().update(y, p, mask & False).update(y, p, mask).metrics() == pytest.approx(expected)
    y, p = (x.swapaxes(1, 2) if x.ndim == 3 else x for x in (y, p))
    assert kind(axis=1).update(y, p, mask).metrics() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "labels", "predictions"),
    [*EVERY, (lambda: CustomEvaluation(sk.mean_absolute_error), FLAGS, TIED)],
)
def test_merge_json_and_reset(kind, labels, predictions):
    whole = kind().update(labels, predictions)
    first = BaseEvaluation.from_json(kind().update(labels[:70], predictions[:70]).to_json())
    first.merge(kind().update(labels[70:], predictions[70:])).merge(kind())
    assert first.metrics() == pytest.approx(whole.metrics())
    assert all(name in str(first) for name in whole.metrics())
    whole.reset()
    with pytest.raises(SameDiffError, match="no examples"):
        whole.metrics()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Evaluation().update(CLASSES + 1, SCORES), "not a class"),
        (lambda: Evaluation().update(FLAGS, SCORES), "one-hot"),
        (lambda: Evaluation().update(CLASSES[1:], SCORES), "shape"),
        (lambda: Evaluation().update(CLASSES, SCORES * np.nan), "NaN"),
        (lambda: Evaluation().update(CLASSES, SCORES, TIED[:, 0]), "only 0 and 1"),
        (lambda: Evaluation().update(CLASSES, SCORES).update([0], [[0.5, 0.5]]), "after 4"),
        (lambda: Evaluation().merge(Evaluation(top_n=2)), "cannot merge"),
        (lambda: EvaluationBinary().update(FLAGS, TIED - 1), "threshold=0"),
        (lambda: ROC().update(CLASSES, SCORES), "ROCMultiClass"),
        (lambda: ROCMultiClass().update(CLASSES, np.log(SCORES)), "softmax"),
        (lambda: ROC.from_json(Evaluation().to_json()), "not the JSON"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(SameDiffError, match=message):
        call()


def classifier():
    sd = SameDiff(backend="reference")
    sd.nn.softmax(sd.placeholder("logits", "float64", ("batch", 4)), name="p")
    return sd


def test_evaluate_with_labels_that_the_graph_lacks():
    kept = FLAGS[:, 0] == 1
    data = {"logits": np.log(SCORES), "y": CLASSES, "kept": kept}
    given = [Evaluation(), ROCMultiClass()]
    counted, ranked = classifier().evaluate(data, "p", "y", given, mask="kept", batch_size=64)
    actual, scores = CLASSES[kept], SCORES[kept]
    assert counted.accuracy() == pytest.approx(sk.accuracy_score(actual, scores.argmax(1)))
    assert ranked.auc() == pytest.approx(sk.roc_auc_score(actual, scores, multi_class="ovr"))


def test_a_bad_batch_leaves_an_evaluation_as_it_was():
    sd = classifier()
    y = sd.placeholder("y", "int64", ("batch",))
    good, bad = ({"logits": SCORES, y: labels} for labels in (CLASSES, CLASSES + 1))
    evaluation = sd.evaluate(iter([good, good]), "p", y, Evaluation())
    with pytest.raises(SameDiffError, match="not a class"):
        sd.evaluate([good, bad], "p", y, evaluation)
    with pytest.raises(SameDiffError, match="'z' is neither"):
        sd.evaluate(good, "p", "z", evaluation)
    expected = 2 * sk.confusion_matrix(CLASSES, SCORES.argmax(1))
    np.testing.assert_array_equal(evaluation.confusion_matrix, expected)
