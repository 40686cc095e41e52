"""A small database: customers, their orders on numbered days, and monthly labels."""

from pathlib import Path

import numpy as np
import pandas as pd

SCHEMA = """
nodes:
  customer: {file: customers.csv, id: customerId}
  day: {file: days.csv, id: dayId, time: date}
  order: {file: orders.csv, id: orderId, keys: {customerId: customer, dayId: day}, time_from: dayId}
labels: {file: labels.csv, node: customer, id: customerId, time: date, label: label}
"""
SPLIT_AT = "--split-at 2020-09-01,2020-11-01"
DAYS = pd.date_range("2020-01-01", periods=360)


def write_shop(customers=40):
    """A label is 1 if the customer's latest order before its date was a complaint."""
    random, count = np.random.default_rng(0), 20 * customers
    ids = np.array([f"c{number}" for number in range(customers)])
    orders = pd.DataFrame(
        {
            "orderId": np.arange(count) + 1000,
            "customerId": ids.repeat(20),
            "dayId": np.concatenate([random.choice(360, 20, replace=False) for _ in ids]),
            "complaint": random.integers(2, size=count),
        }
    )
    labels = [
        (customer, DAYS[day], own.complaint[own.dayId[own.dayId < day].idxmax()])
        for customer, own in orders.groupby("customerId")
        for day in range(60, 360, 30)
        if (own.dayId < day).any()
    ]
    tables = {
        "customers": pd.DataFrame({"customerId": ids, "age": random.integers(20, 70, customers)}),
        "days": pd.DataFrame({"dayId": range(360), "date": DAYS}),
        "orders": orders,
        "labels": pd.DataFrame(labels, columns=["customerId", "date", "label"]),
    }
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    Path("shop.yaml").write_text(SCHEMA)
    return tables


def seconds(dates):
    return np.asarray(dates, "datetime64[s]").astype(np.int64)
