import unittest

from intervals import merge


class MergeTest(unittest.TestCase):
    def test_overlapping(self):
        assert merge([(1, 3), (2, 5), (7, 8)]) == [(1, 5), (7, 8)]

    def test_in_any_order(self):
        assert merge([(7, 8), (1, 3)]) == [(1, 3), (7, 8)]

    def test_nested(self):
        assert merge([(1, 9), (2, 3)]) == [(1, 9)]
