"""What all pages share."""

TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{{ self.title() }}</title>
<style>
  * { box-sizing: border-box; print-color-adjust: exact }
  body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
  h1 { font-size: 1.7rem; line-height: 1.2; margin-bottom: .4rem; overflow-wrap: anywhere }
  h2 { font-size: 1.2rem; margin: 2.4rem 0 .4rem; padding-top: .8rem; border-top: 1px solid #dde3ea }
  h3, figcaption { font-size: .92rem; font-weight: 600; margin: .8rem 0 .2rem; overflow-wrap: anywhere }
  p { margin: .3rem 0 .8rem; color: #4a5666; overflow-wrap: anywhere }
  figure { margin: 0; break-inside: avoid }
  img { max-width: 100% }
  a { color: #0072b2 }
  .cards, .charts, .tiles { display: grid; gap: .6rem 1rem }
  .cards { grid-template-columns: repeat(auto-fit, minmax(9.5rem, 1fr)); gap: .6rem }
  .cards div { background: #eef3f9; border-radius: 6px; padding: .6rem .8rem; font-size: .85rem }
  .cards b { display: block; font-size: 1.5rem }
  .charts { grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)) }
  .charts figure { max-width: 26rem }
  .tiles { grid-template-columns: repeat(auto-fill, minmax(6.5rem, 1fr)); font-size: .8rem }
  .tiles img { width: 100%; image-rendering: pixelated; display: block }
  .tiles figcaption { font-size: .8rem; font-weight: 400; margin-top: .2rem; line-height: 1.3 }
  .wide { overflow-x: auto; margin-bottom: .6rem }
  table { border-collapse: collapse; width: 100%; font-size: .88rem; font-variant-numeric: tabular-nums }
  th, td { padding: .2rem .5rem; text-align: right; white-space: nowrap }
  th { font-weight: 600; vertical-align: bottom }
  thead th { border-bottom: 1px solid #98a4b3 }
  tbody th, thead th:first-child, .text { text-align: left }
  tbody th { font-weight: 400 }
  .ruled td, .ruled th { white-space: normal }
  .ruled td, .ruled tbody th { border-bottom: 1px solid #eef1f5 }
  .figures td:not(.text) { white-space: nowrap }
  .roomy { grid-template-columns: repeat(auto-fit, minmax(26rem, 1fr)) }
  .heat td, .heat thead th + th { text-align: center; border-left: 1px solid white; padding: .2rem .3rem }
  .heat td { border-top: 1px solid white }
  .faint { color: #a5afbc }
  .key { display: inline-block; margin-right: 1rem; font-size: .8rem }
  dl { columns: 17rem; font-size: .88rem }
  dl div { display: flex; justify-content: space-between; gap: 1rem; break-inside: avoid; border-bottom: 1px solid #eef1f5 }
  dt { white-space: nowrap; color: #4a5666 }
  dd { margin: 0; overflow-wrap: anywhere; text-align: right }
  svg text { font-size: 12px; fill: #4a5666 }
  footer { margin: 2rem 0; font-size: .78rem; color: #6b7785; overflow-wrap: anywhere }
</style>
<h1>{% block title %}{% endblock %}</h1>
{% block body %}{% endblock %}
</html>
"""
