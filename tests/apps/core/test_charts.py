from apps.core.charts import figure, limit_line


def test_limit_labels_are_outside_the_plot_and_have_room():
    shapes = [limit_line(95, "Tolerance 95"), limit_line(90, "Action", upright=True)]
    layout = figure([], shapes=shapes, margin={"t": 4}, annotations=[{"text": "own"}])["layout"]
    assert [(one["x0"], one["y0"], "label" in one) for one in layout["shapes"]] == [
        (0, 95, False),
        (90, 0, False),
    ]
    own, beside, above = layout["annotations"]
    assert own == {"text": "own"}
    assert (
        beside.items()
        >= {"text": "Tolerance 95", "xref": "paper", "x": 1, "xanchor": "left", "y": 95}.items()
    )
    assert above.items() >= {"text": "Action", "yref": "paper", "y": 1, "yanchor": "bottom", "x": 90}.items()
    assert layout["margin"] == {"t": 22, "r": 85}
