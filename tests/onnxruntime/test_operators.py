from pytest_hwparity.plugin.operators import operator_suite

test_operator = operator_suite("fixtures/deviations/onnxruntime.toml", dtypes="float32 int64", portable=True)
