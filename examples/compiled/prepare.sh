#!/bin/sh
# Builds the binary and writes its data: the UCI handwritten digits (E. Alpaydin and C. Kaynak,
# 1998) that scikit-learn ships. Needs cargo. For a pod, build on x86-64 Linux.
set -eu
cd "$(dirname "$0")"
cargo build --release --examples
mkdir -p test_data
python3 -c '
import numpy, sklearn.datasets
images, digits = sklearn.datasets.load_digits(return_X_y=True)
numpy.savetxt("test_data/digits.csv", numpy.c_[images, digits], fmt="%d", delimiter=",")
'
