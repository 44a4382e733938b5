"""A run's page."""

TEMPLATE = """\
{% extends "page" %}{% import "parts" as parts %}
{% block title %}{{ title }}{% endblock %}
{% block body %}
<p>{{ lead }} Recipe: {{ recipe }}.</p>
{{ parts.cards(scores, intervals) }}
{% if intervals %}<p style="margin-top: .6rem">Under each score is its 95% interval, from resampling the test patients, or the test rows where patients are not known.
Balanced accuracy is the mean over the classes of the share that is recognised.</p>{% endif %}
{% for line in cautions %}<p><b>{{ line }}</b></p>{% endfor %}
{% if left_out %}<p>{{ left_out | join(" ") }}</p>{% endif %}
{% if site_table %}
<h2>Sites</h2>
<p>{{ site_table.caption }} {{ personal }} Where two intervals overlap widely, the rows are too few to tell the scores apart.</p>
<div class="figures">{{ parts.table(site_table.rows) }}</div>
{% if site_chart %}{{ parts.site_chart("Balanced accuracy", site_chart) }}{% endif %}
{% endif %}

{% if threshold_table or class_curves %}
<h2>As a diagnostic test</h2>
{% if threshold_table %}<p>{{ threshold_table.caption }}</p>{{ parts.table(threshold_table.rows) }}{% endif %}
<div class="charts">{% for title, plot in class_curves.items() %}{{ parts.chart(title, plot) }}{% endfor %}</div>
{% endif %}

<h2>Training</h2>
<p>{{ cost }} {{ start }}</p>
<div class="charts">{% for title, plot in curves.items() %}{{ parts.chart(title, plot) }}{% endfor %}</div>
{% if result.failures %}
<h3>Updates left out: {{ result.failures | length }}</h3>
<ul>
  {% for failure in result.failures[:20] %}
  <li>Round {{ failure.round }}, client {{ failure.client }}: {{ failure.reason }}</li>
  {% endfor %}
  {% if result.failures | length > 20 %}<li>The rest are in result.json.</li>{% endif %}
</ul>
{% endif %}
{% if shards %}
<h2>Who holds what</h2>
<p>Training rows{% if clients > shards | length %} of the first {{ shards | length }} of {{ clients }} clients{% endif %}, by class and client.</p>
{% set most = shards | map(attribute=1) | map("max") | max %}
<div class="wide"><table class="heat">
  <thead><tr><th>Client</th>{% for client, _ in shards %}<th>{{ parts.name(client) }}</th>{% endfor %}</tr></thead>
  {% for class in classes %}{% set row = loop.index0 %}
  <tr><th>{{ parts.name(class) }}</th>{% for _, counts in shards %}{{ parts.heat(counts[row], most) }}{% endfor %}</tr>
  {% endfor %}
</table></div>
{% endif %}
{% if by_class %}
<h2>Classes</h2>
<p>On the test split.{% if confusion %} A row is the true class, and a numbered column the predicted one.{% endif %}</p>
<div class="wide"><table class="heat">
  <thead><tr><th>Class</th><th>Recall</th><th>Precision</th><th>F1</th>{% for _ in confusion %}<th>{{ loop.index0 }}</th>{% endfor %}</tr></thead>
  {% for class in classes %}{% set row = loop.index0 %}
  <tr><th><span class="faint">{{ row }}</span> {{ parts.name(class) }}</th>
    {% for value in by_class[row] %}<td>{{ value }}</td>{% endfor %}
    {% for count in (confusion[row] if confusion else []) %}{{ parts.heat(count, confusion[row] | sum, "0 114 178" if loop.index0 == row else "213 94 0") }}{% endfor %}
  </tr>
  {% endfor %}
</table></div>
{% endif %}
{% if "codebook" in analysis %}
{% set corrected, missed = analysis.decoded[1:] | sum, analysis.missed | sum %}
{% set bits = analysis.bit_accuracy[:64] %}
<h2>The code</h2>
<p>{{ "{:,}".format(corrected + missed) }} test rows had a wrong bit, and decoding <b>corrected {{ "{:,}".format(corrected) }}</b> of them.
Each column is one bit, which tells the classes marked + from the rest.{% if analysis.bit_accuracy | length > 64 %} These are the first 64.{% endif %}</p>
<div class="wide"><table class="heat">
  <thead><tr><th>Bit</th>{% for _ in bits %}<th>{{ loop.index0 }}</th>{% endfor %}</tr></thead>
  {% for class in classes[:64] %}
  <tr><th>{{ parts.name(class) }}</th>{% for sign in analysis.codebook[loop.index0][:64] %}{% if sign > 0 %}<td style="background: #c2ddec">+</td>{% else %}<td class="faint">&minus;</td>{% endif %}{% endfor %}</tr>
  {% endfor %}
  <tr><th><b>Accuracy, %</b></th>{% for share in bits %}<td><b>{{ "%.1f" % (100 * share) }}</b></td>{% endfor %}</tr>
</table></div>
<h3>Test rows by their number of wrong bits</h3>
{% set most = (analysis.decoded + analysis.missed) | max %}
<div class="wide"><table class="heat">
  <thead><tr><th>Wrong bits</th>{% for _ in analysis.decoded %}<th>{{ loop.index0 }}</th>{% endfor %}</tr></thead>
  <tr><th>Right class</th>{% for count in analysis.decoded %}{{ parts.heat(count, most) }}{% endfor %}</tr>
  <tr><th>Wrong class</th>{% for count in analysis.missed %}{{ parts.heat(count, most, "213 94 0") }}{% endfor %}</tr>
</table></div>
{% endif %}
{% if referral %}
{% set rest = analysis.accuracy_of_the_rest %}
<h2>Referring uncertain cases to a person</h2>
<p>Without the least certain 20% of the test rows, the error goes from {{ "%.2f" % (100 - 100 * rest[0]) }}% to <b>{{ "%.2f" % (100 - 100 * rest[analysis.referred.index(0.2)]) }}%</b>.
Confidence is calibrated on the validation split; its expected calibration error on the test split is {{ "%.3f" % analysis.calibration_error }}.</p>
<div class="charts">{{ parts.chart("Plain accuracy on the rest", referral) }}</div>
{% endif %}
{{ parts.settings(settings) }}
<footer>Model SHA-256 {{ result.model_sha256 }}<br>
{% if result.data_sha256 %}Data SHA-256 {{ result.data_sha256 }}<br>{% endif %}
{% for package, version in result.versions.items() %}{{ package }} {{ version }}, {% endfor %}on {{ result.device }}</footer>
{% endblock %}
"""
