from generators import driver, splits


def test_random_products_with_split_weights_are_exact_and_take_every_form():
    results = list(driver.results(splits.check, splits.describe, range(10)))
    assert [str(result) for result in results if result.outcome != driver.PASSED] == []
    assert {form for result in results for form in result.exercised} == set(splits.FORMS)
