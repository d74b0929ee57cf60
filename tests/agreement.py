"""The one way in which tests hold a sampled number against the truth."""

# Correct code exceeds five widened standard errors less than once in a thousand comparisons.
STANDARD_ERRORS = 5


def assert_near(value, se, truth, most_se):
    assert se <= most_se, f"the standard error {se:.3g} is too vague to test anything"
    assert abs(value - truth) <= STANDARD_ERRORS * se, f"{value:.5f} ± {se:.5f}, but the truth is {truth:.5f}"


def assert_right(result, truth, most_se=0.1):
    assert result.reliable, result.reasons
    assert_near(result.log_partition, result.se, truth, most_se)
