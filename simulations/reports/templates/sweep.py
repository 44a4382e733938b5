"""The page of a sweep or a comparison."""

TEMPLATE = """\
{% extends "page" %}{% import "parts" as parts %}
{% block title %}{{ title }}{% endblock %}
{% block body %}
<p>{{ summary.caption }}{% if summary.has_gaps %} A gap is a score minus the centralized one of the same head and seed.{% endif %}
{% if missing %} <b>{{ missing }} cells did not finish, and are left out.</b>{% endif %}</p>
{{ parts.table(headline, summary.axes | length) }}
{% if figure %}<div class="wide"><img src="{{ figure | png }}" style="width: {{ 100 if summary.axes | length > 2 else 70 }}%; min-width: 22rem" alt="The scores of the table above"></div>{% endif %}
<h2>Other scores, and bytes sent</h2>
{{ parts.table(details, summary.axes | length) }}
{% if curves %}
<h2>Learning curves</h2>
<p>{{ metric }} on the validation split, as the mean over seeds.</p>
<div class="charts">{% for title, plot in curves.items() %}{{ parts.chart(title, plot) }}{% endfor %}</div>
{% endif %}
{{ parts.settings(settings) }}
<h2>Runs</h2>
<details><summary>Each has its own report, with its shards, classes, code and referrals</summary>
<ul>{% for name in cells %}<li><a href="cells/{{ name | urlencode }}/report.html">{{ name }}</a></li>{% endfor %}</ul>
</details>
{% endblock %}
"""
