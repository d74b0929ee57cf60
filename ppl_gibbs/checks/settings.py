"""The settings of each suite, as a study file or the command line gives them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ppl_gibbs.errors import InputError, require_known


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple | range) else [value]


Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Width = Annotated[int, Field(ge=1, le=20_000)]
Widths = Annotated[list[Width], BeforeValidator(_listed), Field(min_length=1, max_length=50)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    n: int = Field(default=200, ge=2, le=20_000)
    seed: int = Field(default=0, ge=0)

    @classmethod
    def parse(cls, values: dict[str, Any]) -> Self:
        require_known("setting", cls.model_fields, *values)
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"The setting {first['loc'][0]} cannot be {first['input']!r}. {first['msg']}."
            ) from error


class _FeatureSettings(Settings):
    d: int = Field(default=400, ge=1, le=20_000)
    ridge: Positive = 0.005
    noise_variance: Positive = 0.1
    activation: Annotated[
        Literal["quadratic", "relu", "sigmoid", "tanh"], BeforeValidator(lambda name: str(name).lower())
    ] = "relu"


class DefaultSettings(_FeatureSettings):
    widths: Widths = [50, 200, 400, 1000]
    standardise: bool = True
    peers: bool = True


class LikelihoodSettings(Settings):
    n: int = Field(default=200, ge=4, le=2000)
    p: Width = 400
    likelihoods: Annotated[list[Any], BeforeValidator(_listed)] = []
    """Built-in names, files that define a `Likelihood`, or such objects. Empty means every built-in one."""
    simulations: int = Field(default=60, ge=40, le=100_000)


class SamplerSettings(Settings):
    n: int = Field(default=200, ge=4, le=2000)
    widths: Annotated[list[Annotated[int, Field(ge=1, le=4000)]], BeforeValidator(_listed)] = Field(
        default=[20, 100, 400], min_length=1, max_length=50
    )
    methods: Annotated[list[Any], BeforeValidator(_listed)] = []
    """Built-in names, files with one function, or functions. Empty means every built-in one."""
    runs: int = Field(default=3, ge=1, le=1000)


class PaperSettings(_FeatureSettings):
    n: int = Field(default=200, ge=20, le=2000)
    widest: int = Field(default=1200, ge=40, le=20_000)
    teacher_width: Width = 400
    seeds: int = Field(default=30, ge=8, le=10_000)
    classification_seeds: int = Field(default=2, ge=1, le=1000)
