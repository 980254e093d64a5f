name: refresh the matrix

on:
  schedule:
    - cron: "17 5 * * 1,4"
  workflow_dispatch:

permissions:
  actions: write
  contents: write
  pull-requests: write

jobs:
  refresh:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install -e .
      - run: python scripts/update_matrix.py | tee "$RUNNER_TEMP/changes.txt"
        shell: bash
      - run: python scripts/support_table.py
      - name: Propose the change
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add -A
          git diff --cached --quiet && exit 0
          git switch -c refresh-matrix
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit -am "Refresh the matrix's measured rows"
          git push --force origin refresh-matrix
          if [ -z "$(gh pr list --head refresh-matrix --json number --jq '.[].number')" ]; then
            gh pr create --title "Refresh the matrix" --body-file "$RUNNER_TEMP/changes.txt"
          fi
          # What is pushed or opened with this token starts no workflow. One that is dispatched does run, and its
          # checks appear on the pull request's commit.
          gh workflow run tests.yml --ref refresh-matrix
