"""The Jinja template of a run's page. It is a module because Flower's app bundle drops HTML."""
# ruff: noqa: E501

RUN_TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>fedkanecoc: {{ settings.dataset }}, {{ settings.mode }}</title>
<style>
  body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 54rem; margin: 2rem auto; padding: 0 1rem }
  h2 { font-size: 1.1rem; margin-top: 2rem }
  .scores { display: flex; flex-wrap: wrap; gap: .6rem }
  .scores div { flex: 1 1 8rem; background: #eef3f9; border-radius: 6px; padding: .6rem .8rem }
  .scores b { display: block; font-size: 1.5rem }
  .wide { overflow-x: auto }
  table { border-collapse: collapse; width: 100% }
  th { font-size: .8rem; vertical-align: bottom }
  th, td { padding: .2rem .5rem; text-align: right }
  dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1.5rem }
  dd { margin: 0; overflow-wrap: anywhere }
  svg text { font-size: 12px; fill: #566 }
</style>
<h1>{{ settings.dataset }}, {{ settings.mode }}</h1>
{%- set alone = settings.mode == "local" %}
<h2>Test scores{% if alone %}, mean of the clients{% else %} after {{ unit }} {{ curve | length }}{% endif %}, seed {{ settings.seed }}</h2>
<div class="scores">
  {%- for name, value in scores.items() %}<div>{{ name }}<b>{{ value }}</b></div>{% endfor -%}
</div>
{%- if result.failures %}
<h2>Updates left out</h2>
<ul>
  {%- for failure in result.failures %}
  <li>Round {{ failure.round }}, client {{ failure.client }}: {{ failure.reason }}</li>
  {%- endfor %}
</ul>
{%- endif %}
<h2>Balanced validation accuracy</h2>
<svg viewBox="0 0 720 240" role="img" aria-label="Learning curve">
  {%- for tick in range(6) %}
  <path d="M40 {{ 210 - 40 * tick }}h660" stroke="#dde"/>
  <text x="32" y="{{ 214 - 40 * tick }}" text-anchor="end">{{ tick / 5 }}</text>
  {%- endfor %}
  {%- if alone %}{% for value in curve %}
  <circle cx="{{ 40 + 660 * (loop.index - 0.5) / loop.length }}" cy="{{ 210 - 200 * value }}" r="3" fill="#2166ac"/>
  {%- endfor %}
  <text x="370" y="230" text-anchor="middle">clients 0 to {{ clients - 1 }}</text>
  {%- else %}
  <polyline fill="none" stroke="#2166ac" stroke-width="2" points="
    {%- for value in curve %}{{ '%.1f,%.1f ' % (40 + 660 * loop.index / loop.length, 210 - 200 * value) }}{% endfor %}"/>
  <circle cx="700" cy="{{ 210 - 200 * curve[-1] }}" r="3" fill="#2166ac"/>
  <text x="40" y="230">0</text>
  <text x="700" y="230" text-anchor="end">{{ unit }} {{ curve | length }}</text>
  {%- endif %}
</svg>
<h2>Training rows{% if clients > counts | length %} of the first {{ counts | length }} of {{ clients }} clients{% endif %}</h2>
{%- set most = counts | map("max") | max %}
<div class="wide"><table>
  <tr><th>Client</th>{% for name in classes %}<th title="{{ name }}">{{ name | truncate(22, true, "…") }}</th>{% endfor %}</tr>
  {%- for row in counts %}
  <tr><th>{{ loop.index0 }}</th>
    {%- for count in row %}<td style="background: rgb(33 102 172 / {{ '%.2f' % (0.6 * (count / most) ** 0.5) }})">{{ count }}</td>{% endfor -%}
  </tr>
  {%- endfor %}
</table></div>
<h2>Settings</h2>
<dl>
  {%- for name, value in settings.items() if value != "" and name != "data-dir" %}
  <dt>{{ name }}</dt><dd>{{ value | lower if value is boolean else value }}</dd>
  {%- endfor %}
  <dt>model SHA-256</dt><dd>{{ result.model_sha256 }}</dd>
  <dt>data SHA-256</dt><dd>{{ result.data_sha256 }}</dd>
</dl>
</html>
"""
