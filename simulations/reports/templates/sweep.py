"""The page of a sweep or a comparison."""

TEMPLATE = """\
{% extends "page" %}{% import "parts" as parts %}
{% block title %}{{ title }}{% endblock %}
{% block body %}
<p>{{ summary.caption }}{% if summary.has_gaps %} A gap is a score minus the centralized one of the same head and seed.{% endif %}
{% if missing %} <b>{{ missing }} cells did not finish, and are left out.</b>{% endif %}</p>
{% macro table(content) %}{{ parts.table(content.rows, content.label_columns) }}{% endmacro %}
{% macro picture(name, what) %}{% if name in figures %}<div class="wide"><img src="{{ figures[name] | png }}" style="width: {{ 100 if summary.axes | length > 1 else 70 }}%; min-width: 22rem" alt="{{ what }}"></div>{% endif %}{% endmacro %}
{% if overall %}{{ table(overall) }}<p>{{ overall.caption }}</p>{% endif %}
{% if pivot %}{{ table(pivot) }}{% endif %}
{{ table(headline) }}
<p>{% for note in headline.notes %}{{ note }}<br>{% endfor %}</p>
{{ picture("figure", "The scores of the table above") }}
{% if sites %}
<h2>Sites</h2>
<p>{{ sites.caption }}</p>
{{ table(sites) }}
{% endif %}

{% if differences %}
<h2>Differences</h2>
<p>{{ differences.caption }}</p>
{{ table(differences) }}
{% endif %}
{% if "convergence" in figures %}
<h2>Learning curves</h2>
{{ picture("convergence", "The validation score after each round or epoch") }}
{{ picture("bytes", "The validation score against the bytes sent") }}
{% endif %}
<h2>Other scores</h2>
{{ table(others) }}
{{ parts.settings(settings) }}
<h2>Runs</h2>
<details><summary>Each has its own report, with its shards, classes, code and referrals</summary>
<ul>{% for name in cells %}<li><a href="cells/{{ name | urlencode }}/report.html">{{ name }}</a></li>{% endfor %}</ul>
</details>
{% endblock %}
"""
