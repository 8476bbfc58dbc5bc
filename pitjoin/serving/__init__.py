"""`Scorer`: the features of one request at a time, from the plan, facts and kernels that a build uses."""
