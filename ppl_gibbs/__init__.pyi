from .analytic import limits as limits
from .analytic.approximation import Approximation as Approximation
from .checks.study import validate as validate
from .comparison.bayes_factors import compare as compare
from .comparison.bayes_factors import prior_sensitivity as prior_sensitivity
from .comparison.criteria import criteria as criteria
from .comparison.figures import plot_compare as plot_compare
from .errors import InputError as InputError
from .errors import JobsFailed as JobsFailed
from .errors import ModelError as ModelError
from .jobs.runner import Runner as Runner
from .problem.experiment import Experiment as Experiment
from .problem.features import RandomFeatures as RandomFeatures
from .problem.likelihoods import Likelihood as Likelihood
from .problem.priors import VariancePrior as VariancePrior
from .regression import Regression as Regression
from .report.record import Report as Report
from .sampling.api import evidence as evidence
from .sampling.result import Evidence as Evidence
from .selection.api import select as select
from .selection.chosen import ChosenModel as ChosenModel
from .storage import load as load

__version__: str
