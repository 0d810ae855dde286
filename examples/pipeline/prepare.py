"""Split handwritten digits into a training set and a test set.

The data is the UCI "Optical Recognition of Handwritten Digits" set (E. Alpaydin and C. Kaynak,
1998), of which scikit-learn ships 1,797 images.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

images, digits = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(
    images / 16, digits, test_size=0.25, stratify=digits, random_state=0
)
np.savez("train.npz", x=train_x, y=train_y)
np.savez("test.npz", x=test_x, y=test_y)
