"""The page of `explain`."""

TEMPLATE = """\
{% extends "page" %}{% import "parts" as parts %}
{% block title %}What the model has learned{% endblock %}
{% block body %}
{% macro columns(pairs) %}{% for column, value in pairs %}{{ parts.name(column) }} {{ "%+.2f" % value }}<br>{% endfor %}{% endmacro %}
{% macro picture(data, what) %}{% if is_table %}{{ columns(data) }}{% else %}<img src="{{ data | png }}" alt="{{ what }}">{% endif %}{% endmacro %}
{% set tiles = "charts" if is_table else "tiles" %}
<p>A {{ "column" if is_table else "region" }} counts for as much as the answer changes when it is replaced by {{ "its median, or its commonest category" if is_table else "the mean image's" }}.
{% if is_table %}The numbers are log-odds.{% else %}<span style="color: #d55e00">Orange</span> speaks for the answer, and <span style="color: #0072b2">blue</span> against it.{% endif %}</p>
{% for case in cases %}
<h2>{{ case.name }}</h2>
<p><b>{{ case.predicted }}</b>, with a confidence of {{ "%.3f" % case.confidence }} and a margin of {{ "%.2f" % case.margin }}.
{% if case.unfamiliar %}<b>It is unlike the training rows, so this answer cannot be trusted.</b> {% endif %}
{% if case.bits %}{{ case.bits | selectattr("agrees") | list | length }} of {{ case.bits | length }} bits voted as its codeword does.{% endif %}</p>
<div class="{{ tiles }}">
  {% if not is_table %}<figure>{{ picture(case.image, "The input") }}<figcaption>As the model gets it</figcaption></figure>{% endif %}
  <figure>{{ picture(case.map, "What drove the class") }}{% if not is_table %}<figcaption>What drove the class</figcaption>{% endif %}</figure>
</div>
{% if case.bits %}
<h3>Each bit's vote, and what drove it</h3>
<div class="{{ tiles }}">
  {% for bit in case.bits[:64] %}
  {% set caption %}<figcaption>Bit {{ loop.index0 }}: <b>{{ "%+.1f" % bit.logit }}</b>{% if not bit.agrees %} <b style="color: #d55e00">outvoted</b>{% endif %}</figcaption>{% endset %}
  <figure>{% if is_table %}{{ caption }}{% endif %}{{ picture(bit.map, "What drove the bit") }}{% if not is_table %}{{ caption }}{% endif %}</figure>
  {% endfor %}
</div>
{% endif %}
{% endfor %}
{% if effects %}
<h2>What each column does</h2>
<p>The change in a class's log-odds when this column alone departs from its usual value, in the column's own units. The strongest come first.
For a single layer these are the edge functions, and a row's effects add up. They show what the model has learned, and not what causes what.</p>
<div class="charts roomy">
  {% for effect in effects %}
  <div style="min-width: 0">{% if effect.plot %}{{ parts.chart(effect.name, effect.plot) }}{% else %}<h3>{{ effect.name }}</h3>{% endif %}{% if effect.table %}{{ parts.table(effect.table) }}{% endif %}</div>
  {% endfor %}
</div>
{% endif %}

<h2>What each class is known by</h2>
<p>The mean over examples of the class{% if not is_table %}, drawn on their mean image{% endif %}.</p>
<div class="{{ tiles }}">
  {% for class, map in maps %}
  {% set caption %}<figcaption>{{ parts.name(class) }}</figcaption>{% endset %}
  <figure>{% if is_table %}{{ caption }}{% endif %}{{ picture(map, class) }}{% if not is_table %}{{ caption }}{% endif %}</figure>
  {% endfor %}
</div>
<h2>Are the maps faithful?</h2>
<p>They are if hiding what they rank highest hurts more than hiding at random. {{ caption }}</p>
{{ parts.table(table) }}
{% if edges %}
<h2>Edge functions{% if ones %} of bit {{ bit }}{% endif %}</h2>
<p>{% if ones %}A positive logit means one of: {{ ones | join("; ") }}. {% endif %}These are the edges whose output varies most, over the values that their input takes.</p>
<div class="charts">{% for title, plot in edges %}{{ parts.chart(title, plot) }}{% endfor %}</div>
{% endif %}
{% endblock %}
"""
