defaults:
  - command_line
  - _self_

results: ???
out: outputs/report

hydra:
  help:
    template: |
      Turn stored results into tables and plots.

        python -m ttp_lightning.report results=outputs/evaluation out=report/

      results  A results.jsonl, a directory to search for them, or a list of those
      out      The directory for report.html, the plots, and each table as Markdown, LaTeX and CSV
               (outputs/report). Outdated tables and plots of an earlier report there are removed
