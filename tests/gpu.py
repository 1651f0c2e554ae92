"""Running a test's NumPy arrays through a device."""

import sigpy as sp


class On:
    """A function or an operator, which takes and gives host arrays but runs on `device`."""

    def __init__(self, device, function):
        self.device, self.function = device, function

    def __call__(self, x):
        there = sp.to_device(x, self.device)
        result = self.function(there)
        assert sp.get_device(result) == self.device
        assert (sp.to_device(there) == x).all()
        return sp.to_device(result)

    H = property(lambda self: On(self.device, self.function.H))
    N = property(lambda self: On(self.device, self.function.N))
    ishape = property(lambda self: self.function.ishape)
    oshape = property(lambda self: self.function.oshape)

    def __reduce__(self):
        return On, (int(self.device), self.function)
