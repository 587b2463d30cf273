"""`cdhgc predict` and `cdhgc calibrate`: a saved model applied to new scans or matrices."""

from cdhgc.predict.calibration import calibrate
from cdhgc.predict.command import predict, summarise_predictions

__all__ = ["calibrate", "predict", "summarise_predictions"]
