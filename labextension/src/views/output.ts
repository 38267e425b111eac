import { IRenderMime, IRenderMimeRegistry } from '@jupyterlab/rendermime';
import { Panel, Widget } from '@lumino/widgets';

import { DeviceModel } from '../model';
import { element } from './dom';

const MIME = 'application/vnd.devwidget.panel+json';
const WIDGET = 'application/vnd.jupyter.widget-view+json';
const HTML = 'text/html';
const BEFORE_WIDGETS = -20;
const NOT_LIVE = 'This is the last known status. For a live panel, run the cell again.';

export function drawPanels(rendermime: IRenderMimeRegistry, model: DeviceModel): void {
  const createRenderer = (): PanelOutput => new PanelOutput(rendermime, model);
  rendermime.addFactory({ mimeTypes: [MIME], safe: false, createRenderer }, BEFORE_WIDGETS);
}

/** The output of `%device`: the widget while its kernel lives, and otherwise its last status. */
class PanelOutput extends Panel implements IRenderMime.IRenderer {
  private _output: IRenderMime.IMimeModel | null = null;
  private _drawn = '';

  constructor(
    private readonly _rendermime: IRenderMimeRegistry,
    private readonly _model: DeviceModel,
  ) {
    super();
    this.addClass('devwidget-output');
    // Or the keys that move through the dropdown would move through the notebook's cells.
    this.node.addEventListener('focusin', ({ target }) => {
      if (target instanceof HTMLSelectElement || target instanceof HTMLOptionElement) {
        target.dataset.lmSuppressShortcuts = 'true';
      }
    });
    _model.changed.connect(this._draw, this);
  }

  renderModel(output: IRenderMime.IMimeModel): Promise<void> {
    this._output = output;
    this._draw();
    return Promise.resolve();
  }

  private _draw(): void {
    const output = this._output;
    if (!output) {
      return;
    }
    const { state } = this._model.link;
    const id = (output.data[WIDGET] as { model_id?: string } | undefined)?.model_id;
    const isLive = Boolean(id && id === state?.panel);
    const mime = isLive && this._rendermime.getFactory(WIDGET) ? WIDGET : HTML;
    const drawn = JSON.stringify([isLive, output.data[mime]]);
    if (drawn !== this._drawn) {
      this._drawn = drawn;
      [...this.widgets].forEach(one => one.dispose());
      const renderer = this._rendermime.createRenderer(mime);
      this.addWidget(renderer);
      if (!isLive) {
        this.addWidget(new Widget({ node: element('p', 'devwidget-muted', NOT_LIVE) }));
      }
      renderer.renderModel(output).catch(console.error);
    }
    const table = isLive ? state?.panel_table : null;
    if (table && table[HTML] !== output.data[HTML]) {
      output.setData({ data: { ...output.data, ...table } });
    }
  }
}
