import { NotebookPanel } from '@jupyterlab/notebook';
import { caretDownEmptyIcon } from '@jupyterlab/ui-components';
import { Widget } from '@lumino/widgets';

import { shown } from '../choices';
import { DeviceModel } from '../model';
import { activity, PARKED } from '../wording';
import { button, element, fill, setText } from './dom';
import { chipIcon, frozenIcon, glyph, parkedIcon } from './icons';
import { DeviceList } from './list';

const NOT_WATCHED = 'A setting that comes too late goes unnoticed here. Open this list to load devwidget';

/** The toolbar's button, which shows the device and opens the list. */
export class Picker extends Widget {
  private readonly _button = element('button', '');
  private readonly _name = element('span', 'devwidget-name');
  private readonly _frozen = element('span', 'devwidget-frozen', glyph(frozenIcon), 'frozen');
  private readonly _parked = element('span', 'devwidget-parked', glyph(parkedIcon), 'parked');

  constructor(
    private readonly _panel: NotebookPanel,
    private readonly _model: DeviceModel,
  ) {
    super();
    this.addClass('devwidget-picker');
    const control = this._button;
    control.setAttribute('aria-haspopup', 'menu');
    this._frozen.title = 'A framework has started, so changes to its device settings are ignored';
    fill(control, glyph(chipIcon), this._name, this._frozen, this._parked, glyph(caretDownEmptyIcon));
    fill(this.node, control);

    control.addEventListener('click', event => {
      event.stopPropagation(); // or the toolbar would hand the focus from the open list to the notebook
      this._open({ byKeyboard: event.detail === 0 });
    });
    control.addEventListener('keydown', event => {
      if (['ArrowDown', 'ArrowUp'].includes(event.key)) {
        event.preventDefault();
        event.stopPropagation();
        this._open({ byKeyboard: true });
      }
    });
    _model.changed.connect(this._draw, this);
    this._draw();
  }

  private _open({ byKeyboard }: { byKeyboard: boolean }): void {
    const control = this._button;
    this._model.link.refresh();
    control.setAttribute('aria-expanded', 'true');
    new DeviceList(this._model).open(control, () => {
      control.removeAttribute('aria-expanded');
      if (document.activeElement !== document.body) {
        return;
      }
      if (byKeyboard) {
        control.focus();
      } else {
        this._panel.activate(); // Shift+Enter comes next
      }
    });
  }

  private _draw(): void {
    const { link } = this._model;
    const control = this._button;
    const name = shown(this._model);
    const { frozen, parked } = link.state?.status ?? {};
    const doing = activity(link);
    const usual = parked ? PARKED : `${name}. Move this notebook to another device, with its variables`;
    setText(this._name, name);
    control.setAttribute('aria-label', `Device: ${name}${parked ? ', parked' : frozen ? ', frozen' : ''}`);
    control.disabled = link.kernelKind !== 'python';
    control.title = doing ?? (link.isAbsent ? (link.whyAbsent ?? NOT_WATCHED) : usual);
    this._frozen.hidden = !frozen || Boolean(doing);
    this._parked.hidden = !parked || Boolean(doing);
    this.setHidden(link.kernelKind === 'other');
  }
}

/** An item of its own, so that a narrow toolbar gives it up and keeps the device in sight. */
export class ReturnButton extends Widget {
  private readonly _button = button('', () => this._model.returnToLast(), 'devwidget-link');

  constructor(private readonly _model: DeviceModel) {
    super();
    this.addClass('devwidget-return');
    fill(this.node, this._button);
    _model.changed.connect(this._draw, this);
    this._draw();
  }

  private _draw(): void {
    const { offer } = this._model;
    this._button.hidden = !offer;
    setText(this._button, offer?.label ?? '');
    this._button.title = offer?.description ?? '';
  }
}
