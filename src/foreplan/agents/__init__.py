"""Agents: tools, a model, a planner and a store, put together."""

from foreplan.agents.agent import Agent

__all__ = ["Agent"]
