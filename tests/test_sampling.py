from hypothesis import given
from hypothesis import strategies as st

from fedward.sampling import subsample


@given(most=st.integers(1, 50), count=st.integers(0, 500))
def test_it_takes_all_that_fit_or_else_at_least_half_the_limit(most, count):
    taken = len(range(count)[subsample(most, of=count)])
    assert taken == count if count <= most else most / 2 <= taken <= most
