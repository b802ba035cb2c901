"""Planning a study before any outcome exists, from assumptions alone."""

from partialpool.plan.choices import Allocation, allocate, compare, design_effect
from partialpool.plan.designs import differences, means, proportions, slopes
from partialpool.plan.general import ModelPlan, model
from partialpool.plan.plan import Plan

__all__ = [
    "Allocation", "ModelPlan", "Plan", "allocate", "compare", "design_effect", "differences",
    "means", "model", "proportions", "slopes",
]  # fmt: skip
