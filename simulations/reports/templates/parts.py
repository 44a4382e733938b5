"""Macros for the pages."""

TEMPLATE = """\
{% macro chart(title, plot) %}
<figure><figcaption>{{ title }}</figcaption>
<svg viewBox="0 0 360 220" role="img" aria-label="{{ title }}">
  {% for tick in plot.up %}
  {% set y = (180 - 170 * loop.index0 / (loop.length - 1)) | round(1) %}
  <path d="M52 {{ y }}h292" stroke="#e3e8ee"/><text x="46" y="{{ y + 4 }}" text-anchor="end">{{ tick }}</text>
  {% endfor %}
  {% for tick in plot.across %}
  <text x="{{ (52 + 292 * loop.index0 / (loop.length - 1)) | round(1) }}" y="197" text-anchor="middle">{{ tick }}</text>
  {% endfor %}
  <text x="198" y="215" text-anchor="middle">{{ plot.x_name | truncate(48, true, "…") }}</text>
  {% for name, colour, points in plot.lines %}
  {% if plot.dots or points | length == 1 %}
  {% for x, y in points %}<circle cx="{{ (52 + 292 * x) | round(1) }}" cy="{{ (180 - 170 * y) | round(1) }}" r="3" fill="{{ colour }}"/>{% endfor %}
  {% else %}
  <polyline fill="none" stroke="{{ colour }}" stroke-width="2" stroke-linejoin="round" points="{% for x, y in points %}{{ '%.1f,%.1f ' % (52 + 292 * x, 180 - 170 * y) }}{% endfor %}"/>
  {% endif %}
  {% endfor %}
</svg>
{% if plot.lines | length > 1 %}
{% for name, colour, _ in plot.lines %}<span class="key"><span style="color: {{ colour }}">■</span> {{ name }}</span>{% endfor %}
{% endif %}
</figure>
{% endmacro %}

{% macro name(text) %}<span title="{{ text }}">{{ (text.split("(")[0] ~ "…" if text | length > 24 and "(" in text[8:] else text) | truncate(24, true, "…") }}</span>{% endmacro %}

{% macro heat(count, most, colour="0 114 178") %}
<td{% if count %} style="background: rgb({{ colour }} / {{ '%.2f' % (0.6 * (count / most) ** 0.5) }})"{% else %} class="faint"{% endif %}>{{ "{:,}".format(count) }}</td>
{%- endmacro %}

{% macro table(rows, texts=1) %}
<div class="wide"><table class="ruled">
  <thead><tr>{% for cell in rows[0] %}<th{% if loop.index <= texts %} class="text"{% endif %}>{{ cell }}</th>{% endfor %}</tr></thead>
  {% for row in rows[1:] %}
  <tr>{% for cell in row %}<td{% if loop.index <= texts %} class="text"{% endif %}>{% if cell.is_bold is defined %}<b>{{ cell }}</b>{% else %}{{ cell }}{% endif %}</td>{% endfor %}</tr>
  {% endfor %}
</table></div>
{% endmacro %}

{% macro site_chart(title, plot) %}
{% set height = 28 * plot.sites | length %}
<figure style="max-width: 44rem"><figcaption>{{ title }}</figcaption>
<svg viewBox="0 0 640 {{ height + 24 }}" role="img" aria-label="{{ title }}">
  {% for tick in plot.ticks %}{% set x = 150 + 470 * loop.index0 / (loop.length - 1) %}
  <path d="M{{ x }} 0v{{ height }}" stroke="#e3e8ee"/><text x="{{ x }}" y="{{ height + 16 }}" text-anchor="middle">{{ tick }}</text>
  {% endfor %}
  {% for site in plot.sites %}<text x="140" y="{{ 28 * loop.index0 + 18 }}" text-anchor="end">{{ site | truncate(20, true, "…") }}</text>{% endfor %}
  {% set has_personal = plot.bars | selectattr(1) | list %}
  {% for row, is_personal, score, low, high in plot.bars %}
  {% set y, colour = 28 * row + (18 if is_personal else 10 if has_personal else 14), "#d55e00" if is_personal else "#0072b2" %}
  <path d="M{{ '%.1f' % (150 + 470 * low) }} {{ y }}H{{ '%.1f' % (150 + 470 * high) }}" stroke="{{ colour }}" stroke-width="2"/><circle cx="{{ '%.1f' % (150 + 470 * score) }}" cy="{{ y }}" r="3.5" fill="{{ colour }}"/>
  {% endfor %}
</svg>
{% if has_personal %}<span class="key"><span style="color: #0072b2">■</span> Shared model</span><span class="key"><span style="color: #d55e00">■</span> Personal model</span>{% endif %}
</figure>
{% endmacro %}

{% macro cards(values, intervals) %}
<div class="cards">{% for name, value in values.items() %}<div>{{ name }}<b>{{ value }}</b>{{ intervals.get(name, "") }}</div>{% endfor %}</div>
{% endmacro %}

{% macro settings(values) %}
<h2>Settings</h2>
<dl>
  {% for name, value in values.items() %}
  <div><dt>{{ name }}</dt><dd>{{ value }}</dd></div>
  {% endfor %}
</dl>
{% endmacro %}
"""
