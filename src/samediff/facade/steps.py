"""Training one step at a time."""

from samediff.facade.base import GraphFacade


class TrainingSteps(GraphFacade):
    pass
