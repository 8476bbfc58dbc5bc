"""`skew`: whether served features match those that a model was trained on."""
