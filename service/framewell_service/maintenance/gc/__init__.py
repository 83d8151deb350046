"""Reclaiming what nothing needs. Any number of runs may overlap, and one may be killed at any instant."""

from framewell_service.maintenance.gc.collector import Collector
from framewell_service.maintenance.gc.report import Report

__all__ = ["Collector", "Report"]
